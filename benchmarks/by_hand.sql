-- A good hand-written load: no validation, no undo, no counts. The file comes on standard input.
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

CREATE TEMP TABLE staged AS
SELECT DISTINCT ON (order_id) * FROM delivered ORDER BY order_id, updated_at DESC;

INSERT INTO raw_orders SELECT *, :'day' FROM staged
ON CONFLICT (order_id) DO UPDATE
SET (customer_id, travel_on, price, status, description, updated_at, data_date)
  = (excluded.customer_id, excluded.travel_on, excluded.price, excluded.status, excluded.description,
     excluded.updated_at, excluded.data_date);

INSERT INTO refined_orders SELECT *, round(price / 1.19, 2), status = 'cancelled', :'day' FROM staged
ON CONFLICT (order_id) DO UPDATE
SET (customer_id, travel_on, price, status, description, updated_at, net, cancelled, data_date)
  = (excluded.customer_id, excluded.travel_on, excluded.price, excluded.status, excluded.description,
     excluded.updated_at, excluded.net, excluded.cancelled, excluded.data_date);
COMMIT;
