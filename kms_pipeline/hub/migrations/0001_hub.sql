-- What a hub keeps beside the rows. No name here has an underscore, unlike those of <topic>_<table>.

CREATE SEQUENCE hub.ids;

CREATE TABLE hub.instances (
    instance text PRIMARY KEY,
    role text NOT NULL,
    on_demand boolean NOT NULL
);

-- Made on the server, so that no statement and no log holds one. They outlive their instance:
-- one that is taken out of the spec by mistake must get the same masked keys again.
CREATE TABLE hub.secrets (
    instance text PRIMARY KEY,
    secret bytea NOT NULL DEFAULT sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())),
    seeds bigint[] NOT NULL
);

-- One instance's share of one table.
CREATE TABLE hub.feeds (
    feed integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    instance text NOT NULL,
    table_name text NOT NULL,
    active boolean NOT NULL DEFAULT true,
    is_full boolean NOT NULL,
    is_replicated boolean NOT NULL,
    zone text NOT NULL,
    -- Says of each row whether it passes. It is no view, since every role can read a view's text.
    judge text NOT NULL,
    -- The instance's first day, as it told at its last pull.
    start date NOT NULL DEFAULT '-infinity',
    UNIQUE (instance, table_name)
);

CREATE TABLE hub.replicas (relation text PRIMARY KEY, table_name text NOT NULL);

-- One row a file. The files of one delivery share its checksum and its time.
CREATE TABLE hub.pushes (
    push bigint PRIMARY KEY,
    table_name text NOT NULL,
    data_date date NOT NULL,
    only_for text,
    checksum text NOT NULL,
    file text NOT NULL,
    columns text[] NOT NULL,
    row_count bigint NOT NULL,
    arrived_at timestamptz NOT NULL DEFAULT now(),
    dropped boolean NOT NULL DEFAULT false
);
CREATE INDEX ON hub.pushes (table_name, data_date);

-- One pull. It is open until it has `parts`, and only then do its rows count as taken.
CREATE TABLE hub.batches (
    batch bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    feed integer NOT NULL REFERENCES hub.feeds,
    data_date date NOT NULL,
    pushes bigint[] NOT NULL,
    missed bigint NOT NULL DEFAULT 0,
    pulled_at timestamptz NOT NULL DEFAULT now(),
    parts jsonb,
    -- The state of the instance's log that its faults were reported from.
    reported text,
    loaded boolean NOT NULL DEFAULT false,
    cleaned boolean NOT NULL DEFAULT false,
    UNIQUE (feed, data_date)
);

-- A batch's rows, one bit for each _hub_id. A row that commits late is a gap, which the next batch fills.
-- Unlike a snapshot of transaction ids, this survives a dump and a restore.
CREATE TABLE hub.marks (
    batch bigint REFERENCES hub.batches ON DELETE CASCADE,
    block bigint,
    taken bit(1024) NOT NULL,
    shown bit(1024) NOT NULL,
    PRIMARY KEY (batch, block)
);

CREATE TABLE hub.faults (
    batch bigint REFERENCES hub.batches ON DELETE CASCADE,
    hub_id bigint,
    error text NOT NULL,
    PRIMARY KEY (batch, hub_id)
);

-- Whether the keys of rows that were cleaned up had passed a filter.
CREATE TABLE hub.verdicts (
    instance text NOT NULL,
    table_name text NOT NULL,
    key text NOT NULL,
    data_date date NOT NULL,
    hub_id bigint NOT NULL,
    passes boolean NOT NULL
);

-- The statuses of rows that were cleaned up.
CREATE TABLE hub.tallies (
    feed integer REFERENCES hub.feeds,
    data_date date,
    status text,
    row_count bigint NOT NULL,
    PRIMARY KEY (feed, data_date, status)
);

CREATE FUNCTION hub.block(id bigint) RETURNS bigint IMMUTABLE PARALLEL SAFE RETURN id >> 10;
CREATE FUNCTION hub.mark(id bigint) RETURNS bit IMMUTABLE PARALLEL SAFE
    RETURN set_bit(B'0'::bit(1024), (id & 1023)::integer, 1);
CREATE FUNCTION hub.has(marks bit, id bigint) RETURNS boolean IMMUTABLE PARALLEL SAFE
    RETURN coalesce(get_bit(marks, (id & 1023)::integer) = 1, false);

-- The rows of a feed that no acknowledged batch has taken.
CREATE FUNCTION hub.untaken(f hub.feeds) RETURNS text IMMUTABLE RETURN format(
    '(SELECT r.* FROM (%s) AS r
      LEFT JOIN (SELECT block, bit_or(taken) AS taken FROM hub.marks JOIN hub.batches USING (batch)
                 WHERE feed = %s AND parts IS NOT NULL GROUP BY block) AS m ON m.block = hub.block(r._hub_id)
      WHERE NOT r._kept AND NOT hub.has(m.taken, r._hub_id))',
    f.judge, f.feed);

CREATE FUNCTION hub.statuses(of_feed integer, arrived_before timestamptz DEFAULT 'infinity')
RETURNS TABLE (hub_id bigint, data_date date, arrived_at timestamptz, kept boolean,
               status text, error text, done boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO, YMD'
SET extra_float_digits = 1 SET enable_nestloop = off SET jit = off AS $$
DECLARE
    f hub.feeds := (SELECT feeds FROM hub.feeds WHERE feed = of_feed);
BEGIN
    PERFORM set_config('TimeZone', f.zone, true);
    RETURN QUERY EXECUTE format($query$
        SELECT r._hub_id, r._data_date, r._arrived_at, r._kept,
               CASE WHEN x.error IS NOT NULL THEN 'faulty'
                    WHEN hub.has(m.shown, r._hub_id) THEN 'delivered'
                    WHEN hub.has(m.taken, r._hub_id) OR NOT (r._addressed AND r._passes) OR r._data_date < $2
                        THEN 'suppressed'
                    WHEN r._kept THEN 'missed'
                    ELSE 'received' END,
               x.error,
               hub.has(m.loaded, r._hub_id) OR NOT r._addressed OR r._data_date < $2
        FROM (%s) AS r
        LEFT JOIN (SELECT block, bit_or(taken) AS taken, bit_or(shown) AS shown,
                          bit_or(taken) FILTER (WHERE loaded) AS loaded
                   FROM hub.marks JOIN hub.batches USING (batch)
                   WHERE feed = $1 AND parts IS NOT NULL GROUP BY block) AS m ON m.block = hub.block(r._hub_id)
        LEFT JOIN (hub.faults JOIN hub.batches USING (batch)) AS x ON (x.feed, x.hub_id) = ($1, r._hub_id)
        WHERE r._arrived_at < $3
    $query$, f.judge) USING f.feed, f.start, arrived_before;
END $$;

-- The calls of an instance follow. They run as the hub's owner, and each first asks who is calling.

CREATE FUNCTION hub.own_feed(of_instance text, of_table text) RETURNS hub.feeds
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    caller name := coalesce(nullif(current_setting('role'), 'none'), session_user);
    f hub.feeds;
BEGIN
    IF NOT pg_has_role(caller, (SELECT nspowner FROM pg_namespace WHERE nspname = 'hub'), 'USAGE')
       AND NOT EXISTS (SELECT FROM hub.instances JOIN pg_roles ON rolname = role
                       WHERE instance = of_instance AND pg_has_role(caller, pg_roles.oid, 'USAGE')) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('the role %s does not belong to an instance %L', caller, of_instance),
            HINT = 'Check ''instance'' and the user in the URL';
    END IF;
    SELECT * INTO f FROM hub.feeds WHERE (instance, table_name) = (of_instance, of_table) AND active;
    IF NOT FOUND THEN
        RAISE undefined_table USING
            MESSAGE = format('the instance %L has no table %s', of_instance, of_table),
            HINT = 'Add it in the hub''s project, and run there: kms hub apply';
    END IF;
    RETURN f;
END $$;

-- An error in a filter may quote the value that it met, so only its class gets out.
CREATE FUNCTION hub.blame_filter(f hub.feeds, state text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE USING ERRCODE = state,
        MESSAGE = format('the rows of %s could not be filtered (SQLSTATE %s)', f.table_name, state),
        HINT = 'If this stays, the hub''s owner sees why with: kms hub status';
END $$;

CREATE FUNCTION hub.passing(of_instance text, of_table text) RETURNS SETOF bigint
LANGUAGE plpgsql STABLE ROWS 100000 SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC'
SET DateStyle = 'ISO, YMD' SET extra_float_digits = 1 SET enable_nestloop = off SET jit = off
SET client_min_messages = error AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
BEGIN
    PERFORM set_config('TimeZone', f.zone, true);
    RETURN QUERY EXECUTE format('SELECT _hub_id FROM (%s) AS r WHERE _addressed AND _passes', f.judge);
EXCEPTION WHEN OTHERS THEN
    PERFORM hub.blame_filter(f, SQLSTATE);
END $$;

-- For each day, what there is to pull ('pushed', 'inserted', 'missed') or has been ('pulled').
CREATE FUNCTION hub.offers(of_instance text, of_table text) RETURNS TABLE (day date, kind text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_nestloop = off
SET jit = off SET client_min_messages = error AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
BEGIN
    RETURN QUERY
        SELECT data_date, 'pulled' FROM hub.batches WHERE feed = f.feed AND parts IS NOT NULL
        UNION SELECT data_date, 'pushed' FROM hub.unpulled(f)
        UNION SELECT data_date, 'missed' FROM hub.tallies WHERE feed = f.feed AND status = 'missed'
        UNION SELECT NULL, 'replicated' WHERE f.is_replicated;
    RETURN QUERY EXECUTE format(
        $query$ SELECT DISTINCT _data_date, 'inserted' FROM %s AS r WHERE _push IS NULL $query$, hub.untaken(f));
EXCEPTION WHEN OTHERS THEN
    PERFORM hub.blame_filter(f, SQLSTATE);
END $$;

CREATE FUNCTION hub.unpulled(f hub.feeds) RETURNS SETOF hub.pushes STABLE BEGIN ATOMIC
    SELECT * FROM hub.pushes
    WHERE table_name = f.table_name AND coalesce(only_for, f.instance) = f.instance
      AND push NOT IN (SELECT unnest(pushes) FROM hub.batches WHERE feed = f.feed AND parts IS NOT NULL);
END;

-- Opens the batch of a day: all that is committed and not taken, from `first_day` to that day.
-- Days that are `waiting` for a pull of their own are left alone. Days that the instance has `overruled`,
-- by a skip or a file, are taken and not shown.
CREATE FUNCTION hub.open_batch(of_instance text, of_table text, day date, first_day date,
                               waiting date[], overruled date[]) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC'
SET DateStyle = 'ISO, YMD' SET extra_float_digits = 1 SET enable_nestloop = off SET jit = off
SET work_mem = '128MB' SET client_min_messages = error AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
    taken_pushes bigint[];
    shown_pushes bigint[];
    opened bigint;
    missed_rows bigint;
BEGIN
    UPDATE hub.feeds SET start = first_day WHERE feed = f.feed RETURNING * INTO f;
    IF EXISTS (SELECT FROM hub.batches WHERE (feed, data_date) = (f.feed, day) AND cleaned) THEN
        RETURN jsonb_build_object('cleaned', true);
    END IF;
    DELETE FROM hub.batches WHERE feed = f.feed AND (parts IS NULL OR data_date = day);
    overruled := ARRAY(SELECT unnest(overruled) EXCEPT SELECT data_date FROM hub.batches WHERE feed = f.feed);

    -- Of full deliveries only the newest counts: together they would bring deleted keys back.
    SELECT coalesce(array_agg(push), '{}'),
           coalesce(array_agg(push) FILTER (WHERE data_date <> ALL(overruled) AND (age = 1 OR NOT f.is_full)), '{}')
    INTO taken_pushes, shown_pushes
    FROM (SELECT *, rank() OVER (ORDER BY data_date DESC, arrived_at DESC) AS age FROM hub.unpulled(f)
          WHERE data_date BETWEEN first_day AND day AND data_date <> ALL(waiting)) AS due;

    missed_rows := greatest(0,
        (SELECT sum(row_count) FROM hub.tallies WHERE feed = f.feed AND status = 'missed'
            AND data_date BETWEEN first_day AND day AND data_date <> ALL(waiting))
        - (SELECT coalesce(sum(missed), 0) FROM hub.batches WHERE feed = f.feed AND data_date < day));
    INSERT INTO hub.batches (feed, data_date, pushes, missed)
    VALUES (f.feed, day, taken_pushes, missed_rows) RETURNING batch INTO opened;

    PERFORM set_config('TimeZone', f.zone, true);
    BEGIN
        EXECUTE format($query$
            INSERT INTO hub.marks
            SELECT $1, hub.block(_hub_id), bit_or(hub.mark(_hub_id)),
                   coalesce(bit_or(hub.mark(_hub_id)) FILTER (
                       WHERE (_push = ANY($3) OR (_push IS NULL AND _data_date <> ALL($7))) AND _passes
                   ), B'0'::bit(1024))
            FROM %s AS r
            WHERE _data_date BETWEEN $4 AND $5 AND (_push = ANY($2) OR (_push IS NULL AND _data_date <> ALL($6)))
            GROUP BY 2
        $query$, hub.untaken(f)) USING opened, taken_pushes, shown_pushes, first_day, day, waiting, overruled;
    EXCEPTION WHEN OTHERS THEN
        PERFORM hub.blame_filter(f, SQLSTATE);
    END;

    RETURN jsonb_build_object(
        'batch', opened,
        'rows', (SELECT coalesce(sum(bit_count(shown)), 0) FROM hub.marks WHERE batch = opened),
        'missed', missed_rows,
        'on_demand', (SELECT on_demand FROM hub.instances WHERE instance = f.instance),
        'pushes', (SELECT coalesce(jsonb_agg(jsonb_build_object(
                              'push', push, 'columns', columns, 'dropped', dropped,
                              'is_start', only_for IS NOT NULL, 'day', data_date)), '[]')
                   FROM hub.pushes WHERE push = ANY(shown_pushes)));
END $$;

-- False if the batch has been withdrawn since it was opened.
CREATE FUNCTION hub.acknowledge(of_instance text, of_table text, of_batch bigint, archived jsonb) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
BEGIN
    PERFORM FROM hub.feeds WHERE feed = f.feed FOR UPDATE;
    UPDATE hub.batches SET parts = archived WHERE (feed, batch) = (f.feed, of_batch) AND parts IS NULL;
    RETURN FOUND;
END $$;

-- `holds_rows` is false once nothing that the instance reports on a batch can change a status.
CREATE FUNCTION hub.acknowledged(of_instance text, of_table text)
RETURNS TABLE (day date, archived jsonb, state text, holds_rows boolean)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
BEGIN
    RETURN QUERY
        SELECT data_date, parts, reported, EXISTS (SELECT FROM hub.marks WHERE batch = b.batch)
        FROM hub.batches AS b WHERE feed = f.feed AND parts IS NOT NULL;
END $$;

-- Replaces a batch's faults. `errors` maps a _hub_id to its reason.
CREATE FUNCTION hub.report(of_instance text, of_table text, day date, state text, is_loaded boolean, errors jsonb)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
    reported_batch bigint;
BEGIN
    PERFORM FROM hub.feeds WHERE feed = f.feed FOR UPDATE;
    UPDATE hub.batches SET (reported, loaded) = (state, is_loaded)
    WHERE (feed, data_date) = (f.feed, day) AND parts IS NOT NULL RETURNING batch INTO reported_batch;
    DELETE FROM hub.faults WHERE batch = reported_batch;
    INSERT INTO hub.faults
    SELECT batch, key::bigint, left(value, 1000)
    FROM jsonb_each_text(errors) JOIN hub.marks ON (batch, block) = (reported_batch, hub.block(key::bigint))
    WHERE hub.has(shown, key::bigint);
END $$;

CREATE VIEW hub.row_status AS
SELECT hub_id, instance, status, error, table_name, data_date, arrived_at
FROM hub.feeds, hub.statuses(feed) WHERE active;

REVOKE ALL ON FUNCTION hub.untaken, hub.unpulled, hub.statuses, hub.own_feed, hub.blame_filter FROM PUBLIC;
