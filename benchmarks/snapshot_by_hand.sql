-- A good hand-written load of a snapshot: one full join, and only the differences are written.
BEGIN;
SET LOCAL work_mem = '128MB';

CREATE TEMP TABLE delivered (
    order_id bigint, customer_id bigint, travel_on date, price numeric(10,2),
    status text, description text, updated_at timestamptz
);
CREATE TABLE IF NOT EXISTS raw_orders (LIKE delivered, data_date date, PRIMARY KEY (order_id));
CREATE TABLE IF NOT EXISTS refined_orders (
    LIKE delivered, net numeric, cancelled boolean, data_date date, PRIMARY KEY (order_id)
);

\copy delivered FROM pstdin (FORMAT csv, HEADER)
ANALYZE delivered (order_id);

CREATE TEMP TABLE differences AS
SELECT order_id, d.customer_id, d.travel_on, d.price, d.status, d.description, d.updated_at,
       d.order_id IS NULL AS is_gone
FROM delivered AS d FULL JOIN raw_orders AS r USING (order_id)
WHERE d.order_id IS NULL OR r.order_id IS NULL
   OR (d.customer_id, d.travel_on, d.price, d.status, d.description, d.updated_at)
      IS DISTINCT FROM (r.customer_id, r.travel_on, r.price, r.status, r.description, r.updated_at);
ANALYZE differences;

DELETE FROM raw_orders WHERE order_id IN (SELECT order_id FROM differences WHERE is_gone);
DELETE FROM refined_orders WHERE order_id IN (SELECT order_id FROM differences WHERE is_gone);

INSERT INTO raw_orders
SELECT order_id, customer_id, travel_on, price, status, description, updated_at, :'day'
FROM differences WHERE NOT is_gone ORDER BY order_id
ON CONFLICT (order_id) DO UPDATE
SET (customer_id, travel_on, price, status, description, updated_at, data_date)
  = (excluded.customer_id, excluded.travel_on, excluded.price, excluded.status, excluded.description,
     excluded.updated_at, excluded.data_date);

INSERT INTO refined_orders
SELECT order_id, customer_id, travel_on, price, status, description, updated_at,
       round(price / 1.19, 2), status = 'cancelled', :'day'
FROM differences WHERE NOT is_gone ORDER BY order_id
ON CONFLICT (order_id) DO UPDATE
SET (customer_id, travel_on, price, status, description, updated_at, net, cancelled, data_date)
  = (excluded.customer_id, excluded.travel_on, excluded.price, excluded.status, excluded.description,
     excluded.updated_at, excluded.net, excluded.cancelled, excluded.data_date);
COMMIT;
