-- Reads the journey out of an order's description. `changed` holds the day's new and changed raw rows.
--
--   Sparpreis: Berlin Hbf - Frankfurt(Main)Hbf, 2. Klasse
--   von Baden-Baden nach Zürich Flughafen
--   Flexpreis: Frankfurt am Main - Stadion -> Köln Hbf
--
-- A station's own name may hold " - ", so every cut is tried against the station list.
-- A wrong journey is worse than none: in doubt, start and destination are null.
select
    changed.order_id,
    changed.customer_id,
    changed.customer_sk,
    changed.customer_vk,
    changed.ordered_at,
    changed.ordered_at::date as ordered_on,
    changed.status,
    changed.price,
    changed.description,
    journey.start,
    journey.destination,
    journey.start || ' ' || journey.destination ~* 'flughafen|airport|a[eéÉ]roport|lufthavn' as is_airport,
    journey.is_international  -- null where a station is not in the list
from changed
cross join lateral (
    select regexp_match(
        btrim(regexp_replace(changed.description, '[\s\u00a0]+', ' ', 'g')),
        '^([^:]*: ?)?(?:von )?(.*)$', 'i'
    ) as parts
) as wording
cross join lateral (
    select
        wording.parts[1] ~* 'preis|ticket' as names_fare,
        regexp_replace(
            regexp_replace(wording.parts[2], ',? \(?[12]\. ?Kl(asse|\.)?\)?$', '', 'i'),
            ' (–|—|->|→|nach) ', ' - ', 'g'
        ) as stops
) as route
cross join string_to_array(route.stops, ' - ') as pieces
left join lateral (
    select
        min(ends.start) as start,
        min(ends.destination) as destination,
        bool_or(origin.country <> target.country) as is_international
    from (
        select
            cut,
            array_to_string(pieces[1 : cut], ' - ') as start,
            array_to_string(pieces[cut + 1 : cardinality(pieces)], ' - ') as destination
        from generate_series(1, cardinality(pieces) - 1) as cut
    ) as ends
    left join kms_raw.stations as origin on origin.name = ends.start
    left join kms_raw.stations as target on target.name = ends.destination
    left join kms_raw.stations as whole on whole.name = route.stops
    -- Only a listed name may span several pieces.
    where (origin.name is not null or cut = 1)
      and (target.name is not null or cut = cardinality(pieces) - 1)
      -- "Geschenkkarte - Weihnachten" is no journey: that takes a fare or a listed station.
      and (route.names_fare or origin.name is not null or target.name is not null)
      -- Nor is one station alone.
      and '' not in (ends.start, ends.destination)
      and whole.name is null
    having count(*) = 1
) as journey on true
