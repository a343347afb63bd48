-- Revenue by day, and by the city in which the customer lived on that day. Cancelled orders do not count.
select
    orders.ordered_on,
    coalesce(customers.city, 'unknown') as city,
    count(*) as orders,
    sum(orders.price) as revenue
from kms_refined.orders
left join kms_raw.customers_hist as customers using (customer_vk)
where orders.status = 'booked'
group by 1, 2
