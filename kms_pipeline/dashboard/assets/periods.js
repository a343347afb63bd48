// Periods are strings: a first day (2026-03-01), or an hour on the local clock (2026-03-01T14).
// An hour that the clock shows twice also has its offset from UTC (2026-10-25T02+01:00).

// For each kind of period: its name in a sentence, its length in days, and the spans that its charts offer.
const SPANS = [["7", "7 days"], ["30", "30 days"], ["90", "90 days"], ["365", "1 year"], ["all", "All"]];
const UNITS = {
  hour: { name: "Hour", days: 1 / 24, spans: SPANS, usual: "7" },
  day: { name: "Day", days: 1, spans: SPANS.slice(1), usual: "90" },
  week: { name: "Week", days: 7, spans: SPANS.slice(2), usual: "365" },
  month: { name: "Month", days: 30, spans: SPANS.slice(3), usual: "all" },
  quarter: { name: "Quarter", days: 91, spans: SPANS.slice(3), usual: "all" },
  year: { name: "Year", days: 365, spans: SPANS.slice(4), usual: "all" },
};

const asDate = (period) => new Date(`${period.slice(0, 10)}T${period.slice(11, 13) || "00"}:00:00Z`);
const weekday = (period) => asDate(period).toUTCString().slice(0, 3);
const month = (period) => asDate(period).toUTCString().slice(8, 11);
const quarter = (period) => `Q${Math.ceil(period.slice(5, 7) / 3)}`;
// A number to compare periods by. Of two hours with one name, the one with the larger offset comes first.
const order = (period) => +asDate(period) - period.slice(13).replace(":", "");

// As the command line takes it.
function shortName(every, period) {
  const year = period.slice(0, 4);
  return { month: period.slice(0, 7), quarter: `${year}-${quarter(period)}`, year }[every] ?? period;
}

function longName(every, period) {
  const day = `${weekday(period)} ${period.slice(0, 10)}`, offset = period.slice(13);
  return {
    hour: `${day} ${period.slice(11, 13)}:00${offset && ` (${offset})`}`,
    day, week: `week of ${period}`, month: `${month(period)} ${period.slice(0, 4)}`,
  }[every] ?? shortName(every, period);
}

const timelineOf = (summary, topic) => summary.timelines.find((line) => line.topics.includes(topic.name));
const pageOf = (line, period) => line.pages.findLast((last) => order(last) >= order(period ?? line.last)) ?? line.pages[0];
const loadPage = (line, period) => load(`${line.route}/${pageOf(line, period)}`);
const isWithin = (span, last, period) => span === "all" || asDate(last) - asDate(period) < span * 864e5;

// The span that the address names. Otherwise the shortest, from the usual one up, that shows the chosen period.
function spanOf(every, choices, last) {
  const { spans, usual } = UNITS[every], values = spans.map(([value]) => value);
  if (values.includes(choices.period)) return choices.period;
  return (choices.day && last && values.slice(values.indexOf(usual)).find((span) => isWithin(span, last, choices.day))) || usual;
}
