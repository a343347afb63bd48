-- What was booked on one day, by kind of journey. Later cancellations do not change it.
select
    case
        when start is null then 'no journey'
        when is_international then 'international'
        when not is_international then 'domestic'
        else 'unlisted station'
    end as journey,
    count(*) as orders,
    count(*) filter (where is_airport) as airport_orders,
    sum(price) as revenue
from kms_refined.orders
where (ordered_at at time zone 'Europe/Berlin')::date = :day
group by 1
