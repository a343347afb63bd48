# A topic has one calendar, so a monthly feed is a topic of its own.
topic: planning
every: month  # Or hour, day, week, quarter, year. A month is due once it has ended.
start: 2022-03
timezone: Europe/Berlin

tables:
  budgets:
    file: "budget_{date:%Y%m}.csv"
    key: [month, city]
    delivery: delta
    columns:
      month: {type: date, value: day}  # The period's first day.
      city: {type: text, from: [Ort]}
      revenue: {type: "numeric(12,2)", from: [Planumsatz], required: true}
