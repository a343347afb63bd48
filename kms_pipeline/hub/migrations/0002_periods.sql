-- A period is (data_date, hour), as in the warehouse's logs. The hour is 0 unless the topic is hourly.

-- The first release reads this column, and refuses a hub in which it is above 1.
ALTER TABLE hub.format DROP COLUMN IF EXISTS version;
ALTER TABLE hub.format ADD version integer GENERATED ALWAYS AS (version_num::integer) STORED;

DROP FUNCTION hub.untaken, hub.unpulled, hub.offers, hub.open_batch, hub.acknowledged, hub.report;
ALTER FUNCTION hub.statuses RENAME TO daily_statuses;

-- Periods as numbers that sort as they do. Calls name a period as 2022-04-01, or with its hour as 2022-04-01_07.
CREATE FUNCTION hub.period(day date, hour integer) RETURNS integer IMMUTABLE PARALLEL SAFE
    RETURN (day - date '0001-01-01' + 1) * 32 + hour;
CREATE FUNCTION hub.period(name text) RETURNS integer STABLE
    RETURN hub.period(left(name, 10)::date, ('0' || substr(name, 12))::integer);
CREATE FUNCTION hub.day_of(period integer) RETURNS date IMMUTABLE RETURN date '0001-01-01' + (period / 32 - 1);

ALTER TABLE hub.pushes
    ADD hour smallint NOT NULL DEFAULT 0,
    -- Copied from an instance by `kms hub seed`. Every row that the instance had not taken is newer.
    ADD is_seed boolean NOT NULL DEFAULT false;
ALTER TABLE hub.batches
    -- A batch without a period holds the rows that a seed has made unnecessary.
    ALTER data_date DROP NOT NULL,
    ADD hour smallint NOT NULL DEFAULT 0,
    DROP CONSTRAINT batches_feed_data_date_key,
    -- What has become stricter since the pull: the masks of these columns, or the filter.
    ADD exposed text[] NOT NULL DEFAULT '{}',
    ADD narrowed boolean NOT NULL DEFAULT false,
    -- The value of hub.ids at that change.
    ADD outdated_id bigint;
ALTER TABLE hub.tallies
    ADD hour smallint NOT NULL DEFAULT 0,
    DROP CONSTRAINT tallies_pkey, ADD PRIMARY KEY (feed, data_date, hour, status);
-- `rank` is the row's value of `history.valid_from` or `sequence`.
ALTER TABLE hub.verdicts ADD hour smallint NOT NULL DEFAULT 0, ADD rank text;

ALTER TABLE hub.pushes ADD period integer GENERATED ALWAYS AS (hub.period(data_date, hour)) STORED;
ALTER TABLE hub.batches ADD period integer GENERATED ALWAYS AS (hub.period(data_date, hour)) STORED;
ALTER TABLE hub.batches ADD UNIQUE (feed, period);
ALTER TABLE hub.tallies ADD period integer GENERATED ALWAYS AS (hub.period(data_date, hour)) STORED;

CREATE TABLE hub.tables (
    table_name text PRIMARY KEY,
    calendar text NOT NULL,
    -- Cleanup has dropped some of its rows, so a new instance cannot get them all.
    cleaned boolean NOT NULL DEFAULT false
);
INSERT INTO hub.tables
SELECT table_name, 'day', bool_or(cleaned) FROM (
    SELECT table_name, EXISTS (SELECT FROM hub.tallies WHERE feed = f.feed) AS cleaned FROM hub.feeds AS f
    UNION ALL SELECT table_name, dropped FROM hub.pushes
) AS known GROUP BY 1;

ALTER TABLE hub.feeds
    ALTER start DROP DEFAULT,
    ALTER start TYPE integer USING CASE WHEN isfinite(start) THEN hub.period(start, 0) ELSE 0 END,
    ALTER start SET DEFAULT 0,
    -- The instance came after a cleanup, or was seeded: its first period is that of its starting state.
    ADD needs_start boolean NOT NULL DEFAULT false,
    -- The table has `within`, and the filter query gives each row's `_scope` and `_rejected`.
    ADD is_partial boolean NOT NULL DEFAULT false,
    -- The table has `parts: last`.
    ADD takes_last boolean NOT NULL DEFAULT false,
    -- For each column, 'clear' or its mask, as last applied.
    ADD disclosure jsonb,
    -- A query for the keys that have passed the filter and no longer do, masked as the instance has them.
    ADD departed text,
    ADD narrowed_id bigint NOT NULL DEFAULT 0,
    -- The value of hub.ids and the newest pulled period at the last `kms hub refresh`.
    ADD refreshed_id bigint NOT NULL DEFAULT 0,
    ADD refreshed_period integer NOT NULL DEFAULT 0;
UPDATE hub.feeds AS f SET needs_start = true FROM hub.tables AS t
WHERE t.table_name = f.table_name AND t.cleaned
  AND feed NOT IN (SELECT feed FROM hub.batches UNION SELECT feed FROM hub.tallies);

ALTER TABLE hub.instances ADD masked boolean NOT NULL DEFAULT false;
UPDATE hub.instances SET masked = EXISTS (
    SELECT FROM pg_views
    WHERE schemaname = 'hub_' || instance AND definition LIKE '%was rejected when it was pushed%');

-- A publication of all tables refuses updates and deletes on those that have no key.
DO $$
DECLARE
    keyless regclass;
BEGIN
    FOR keyless IN
        SELECT c.oid FROM pg_class AS c
        WHERE relkind = 'r' AND pg_has_role(relowner, 'USAGE')
          AND (relnamespace = 'hub'::regnamespace OR c.oid IN (SELECT to_regclass(relation) FROM hub.replicas))
          AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
    LOOP
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', keyless);
    END LOOP;
END $$;

-- The subscriptions that write to a replica. `problem` is null for one that runs.
CREATE FUNCTION hub.subscriptions() RETURNS TABLE (table_name text, name text, problem text)
STABLE BEGIN ATOMIC
    SELECT r.table_name, s.subname::text,
           CASE WHEN NOT s.subenabled THEN 'is disabled'
                WHEN NOT EXISTS (SELECT FROM pg_stat_subscription
                                 WHERE subid = s.oid AND relid IS NULL AND pid IS NOT NULL) THEN 'has stopped'
                WHEN t.srsubstate <> 'r' AND e.sync_error_count > 0 THEN 'cannot copy the table' END
    FROM hub.replicas AS r
    JOIN pg_subscription_rel AS t ON t.srrelid = to_regclass(r.relation)
    JOIN pg_subscription AS s ON s.oid = t.srsubid
    LEFT JOIN pg_stat_subscription_stats AS e ON e.subid = s.oid;
END;

-- A writer asks this before a push.
CREATE FUNCTION hub.calendar_of(of_table text) RETURNS text STABLE SECURITY DEFINER
    RETURN (SELECT calendar FROM hub.tables WHERE table_name = of_table);

-- The feed's filter query, with each row's `_hour` and `_period`.
CREATE FUNCTION hub.filtered(f hub.feeds) RETURNS text STABLE RETURN format(
    CASE WHEN hub.calendar_of(f.table_name) LIKE 'hour%'
         THEN '(SELECT *, hub.period(_data_date, _hour) AS _period FROM (%s) AS r)'
         ELSE '(SELECT *, 0 AS _hour, hub.period(_data_date, 0) AS _period FROM (%s) AS r)' END,
    f.judge);

-- The rows of a feed that no acknowledged batch has taken.
CREATE FUNCTION hub.untaken(f hub.feeds) RETURNS text STABLE RETURN format(
    '(SELECT r.* FROM %s AS r
      LEFT JOIN (SELECT block, bit_or(taken) AS taken FROM hub.marks JOIN hub.batches USING (batch)
                 WHERE feed = %s AND parts IS NOT NULL GROUP BY block) AS m ON m.block = hub.block(r._hub_id)
      WHERE NOT r._kept AND NOT hub.has(m.taken, r._hub_id))',
    hub.filtered(f), f.feed);

CREATE FUNCTION hub.unpulled(f hub.feeds) RETURNS SETOF hub.pushes STABLE BEGIN ATOMIC
    SELECT * FROM hub.pushes
    WHERE table_name = f.table_name AND coalesce(only_for, f.instance) = f.instance
      AND push NOT IN (SELECT unnest(pushes) FROM hub.batches WHERE feed = f.feed AND parts IS NOT NULL);
END;

CREATE FUNCTION hub.newest_pulled(f hub.feeds) RETURNS integer STABLE
    RETURN (SELECT coalesce(max(period), 0) FROM hub.batches WHERE feed = f.feed AND parts IS NOT NULL);

-- The rows of a seed keep their own periods, which may lie before the instance's start.
CREATE FUNCTION hub.statuses(of_feed integer, arrived_before timestamptz DEFAULT 'infinity')
RETURNS TABLE (hub_id bigint, data_date date, hour integer, arrived_at timestamptz, kept boolean,
               status text, error text, done boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO, YMD'
SET extra_float_digits = 1 SET enable_nestloop = off SET jit = off AS $$
DECLARE
    f hub.feeds := (SELECT feeds FROM hub.feeds WHERE feed = of_feed);
    seeds bigint[] := ARRAY(
        SELECT push FROM hub.pushes WHERE table_name = f.table_name AND is_seed AND period >= f.start);
BEGIN
    PERFORM set_config('TimeZone', f.zone, true);
    RETURN QUERY EXECUTE format($query$
        SELECT r._hub_id, r._data_date, r._hour, r._arrived_at, r._kept,
               CASE WHEN x.error IS NOT NULL THEN 'faulty'
                    WHEN hub.has(m.shown, r._hub_id) THEN 'delivered'
                    WHEN hub.has(m.taken, r._hub_id) OR NOT (r._addressed AND r._passes) OR r._early
                        THEN 'suppressed'
                    WHEN r._kept THEN 'missed'
                    ELSE 'received' END,
               x.error,
               hub.has(m.loaded, r._hub_id) OR NOT r._addressed OR r._early
        FROM (SELECT *, _period < $2 AND (_push = ANY($4)) IS NOT TRUE AS _early FROM %s AS r) AS r
        LEFT JOIN (SELECT block, bit_or(taken) AS taken, bit_or(shown) AS shown,
                          bit_or(taken) FILTER (WHERE loaded) AS loaded
                   FROM hub.marks JOIN hub.batches USING (batch)
                   WHERE feed = $1 AND parts IS NOT NULL GROUP BY block) AS m ON m.block = hub.block(r._hub_id)
        LEFT JOIN (hub.faults JOIN hub.batches USING (batch)) AS x ON (x.feed, x.hub_id) = ($1, r._hub_id)
        WHERE r._arrived_at < $3
    $query$, hub.filtered(f)) USING f.feed, f.start, arrived_before, seeds;
END $$;

-- The first moment of a day. Where clocks go back at one o'clock, PostgreSQL alone would take the second midnight.
CREATE FUNCTION hub.midnight(day date, zone text) RETURNS timestamptz STABLE PARALLEL SAFE RETURN least(
    day::timestamp AT TIME ZONE zone, (day - interval '1 hour') AT TIME ZONE zone + interval '1 hour');

CREATE OR REPLACE VIEW hub.row_status AS
SELECT hub_id, instance, status, error, table_name, data_date, arrived_at,
       CASE WHEN calendar LIKE 'hour%' THEN hub.midnight(data_date, zone) + hour * interval '1 hour' END
           AS period_start
FROM hub.feeds JOIN hub.tables USING (table_name), hub.statuses(feed) WHERE active;
DROP FUNCTION hub.daily_statuses;

-- The keys that the instance has pulled and that no longer pass. `is_new` if a refresh has not removed them.
CREATE FUNCTION hub.departed(f hub.feeds) RETURNS TABLE (key text[], is_new boolean)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO, YMD'
SET extra_float_digits = 1 SET enable_nestloop = off SET jit = off AS $$
BEGIN
    IF f.departed IS NOT NULL THEN
        PERFORM set_config('TimeZone', f.zone, true);
        RETURN QUERY EXECUTE format(
            'SELECT key, left_id > $2 OR least(last_passed, $1) > $3 FROM (%s) AS d WHERE first_passed <= $1',
            f.departed) USING hub.newest_pulled(f), f.refreshed_id, f.refreshed_period;
    END IF;
END $$;

CREATE FUNCTION hub.describe(b hub.batches, shown_pushes bigint[]) RETURNS jsonb STABLE RETURN jsonb_build_object(
    'batch', b.batch,
    'rows', (SELECT coalesce(sum(bit_count(shown)), 0) FROM hub.marks WHERE batch = b.batch),
    'missed', b.missed,
    'on_demand', (SELECT on_demand FROM hub.instances JOIN hub.feeds USING (instance) WHERE feed = b.feed),
    'pushes', (SELECT coalesce(jsonb_agg(jsonb_build_object(
                          'push', push, 'columns', columns, 'dropped', dropped, 'is_start', only_for IS NOT NULL,
                          'day', CASE WHEN is_seed THEN ''
                                      ELSE to_char(data_date, 'YYYY-MM-DD_') || to_char(hour, 'FM00') END)), '[]')
               FROM hub.pushes WHERE push = ANY(shown_pushes)));

-- The calls of an instance follow. They run as the hub's owner, and each first asks who is calling.

-- `start` is the period of the starting state that the instance must begin with, if the hub has one.
CREATE FUNCTION hub.feed_facts(of_instance text, of_table text, first_name text) RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
BEGIN
    RETURN jsonb_build_object(
        'calendar', hub.calendar_of(of_table),
        'masked', (SELECT masked FROM hub.instances WHERE instance = of_instance),
        'needs_start', f.needs_start,
        'start', (SELECT jsonb_build_array(data_date, hour) FROM hub.pushes
                  WHERE f.needs_start AND (table_name, only_for) = (of_table, of_instance)
                    AND ((period >= hub.period(first_name) AND NOT dropped)
                         OR push NOT IN (SELECT push FROM hub.unpulled(f)))
                  ORDER BY period LIMIT 1),
        'stopped', (SELECT min(format('%s %s', name, problem)) FROM hub.subscriptions()
                    WHERE f.is_replicated AND table_name = of_table AND problem IS NOT NULL));
END $$;

-- For each period, what there is to pull ('pushed', 'inserted', 'missed') or has been ('pulled').
-- Of the pulled periods before `first_name`, only the last is listed.
CREATE FUNCTION hub.offers(of_instance text, of_table text, first_name text)
RETURNS TABLE (day date, hour integer, kind text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_nestloop = off
SET jit = off SET client_min_messages = error AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
    since integer := (SELECT coalesce(max(period), 0) FROM hub.batches
                      WHERE feed = f.feed AND parts IS NOT NULL AND period < hub.period(first_name));
BEGIN
    RETURN QUERY
        SELECT hub.day_of(period), period % 32, what FROM (
            SELECT period, 'pulled' AS what FROM hub.batches
            WHERE feed = f.feed AND parts IS NOT NULL AND period >= since
            UNION SELECT period, 'pushed' FROM hub.unpulled(f)
            UNION SELECT period, 'missed' FROM hub.tallies WHERE feed = f.feed AND status = 'missed'
            UNION SELECT NULL, 'replicated' WHERE f.is_replicated
        ) AS known;
    RETURN QUERY EXECUTE format(
        $query$ SELECT DISTINCT _data_date, _hour, 'inserted' FROM %s AS r WHERE _push IS NULL $query$,
        hub.untaken(f));
EXCEPTION WHEN OTHERS THEN
    PERFORM hub.blame_filter(f, SQLSTATE);
END $$;

-- Opens the batch of a period: all that is committed and not taken, from the instance's first period to that one.
-- Periods that are waiting for a pull of their own are left alone. Those that the instance has overruled,
-- by a skip or a file, are taken and not shown.
CREATE FUNCTION hub.open_batch(of_instance text, of_table text, period_name text, first_name text,
                               waiting_names text[], overruled_names text[]) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC'
SET DateStyle = 'ISO, YMD' SET extra_float_digits = 1 SET enable_nestloop = off SET jit = off
SET work_mem = '128MB' SET client_min_messages = error AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
    wanted integer := hub.period(period_name);
    waiting integer[] := ARRAY(SELECT hub.period(unnest(waiting_names)));
    overruled integer[];
    taken_pushes bigint[];
    shown_pushes bigint[];
    opened hub.batches;
BEGIN
    UPDATE hub.feeds SET start = hub.period(first_name) WHERE feed = f.feed RETURNING * INTO f;
    IF EXISTS (SELECT FROM hub.batches WHERE (feed, period) = (f.feed, wanted) AND cleaned) THEN
        RETURN jsonb_build_object('cleaned', true);
    END IF;
    DELETE FROM hub.batches WHERE feed = f.feed AND (parts IS NULL OR period = wanted);
    overruled := ARRAY(
        SELECT hub.period(unnest(overruled_names)) EXCEPT SELECT period FROM hub.batches WHERE feed = f.feed);

    -- Of full deliveries only the newest counts: together they would bring deleted keys back.
    SELECT coalesce(array_agg(push), '{}'),
           coalesce(array_agg(push) FILTER (
               WHERE period <> ALL(overruled) AND (age = 1 OR NOT (f.is_full OR f.takes_last))), '{}')
    INTO taken_pushes, shown_pushes
    FROM (SELECT *, rank() OVER (
              PARTITION BY CASE WHEN NOT f.is_full THEN ROW(period, only_for)::text END
              ORDER BY period DESC, CASE WHEN f.takes_last AND NOT is_seed THEN file END COLLATE "C" DESC,
                       arrived_at DESC) AS age
          FROM hub.unpulled(f)
          WHERE period BETWEEN f.start AND wanted AND period <> ALL(waiting)) AS due;

    INSERT INTO hub.batches (feed, data_date, hour, pushes, missed)
    VALUES (f.feed, hub.day_of(wanted), wanted % 32, taken_pushes, greatest(0,
        (SELECT sum(row_count) FROM hub.tallies WHERE feed = f.feed AND status = 'missed'
            AND period BETWEEN f.start AND wanted AND period <> ALL(waiting))
        - (SELECT coalesce(sum(missed), 0) FROM hub.batches WHERE feed = f.feed AND period < wanted)))
    RETURNING * INTO opened;

    PERFORM set_config('TimeZone', f.zone, true);
    BEGIN
        EXECUTE format($query$
            INSERT INTO hub.marks
            SELECT $1, hub.block(_hub_id), bit_or(hub.mark(_hub_id)),
                   coalesce(bit_or(hub.mark(_hub_id)) FILTER (
                       WHERE (_push = ANY($3) OR (_push IS NULL AND _period <> ALL($7))) AND _passes AND _counts
                   ), B'0'::bit(1024))
            FROM (SELECT r.*, %s AS _counts FROM %s AS r LEFT JOIN hub.pushes AS p ON p.push = _push
                  WHERE _data_date <= hub.day_of($5)
                    AND (_push = ANY($2) OR (_push IS NULL AND _period BETWEEN $4 AND $5 AND _period <> ALL($6)))
                 ) AS r
            GROUP BY 2
        $query$,
        -- With `within`, the newest delivery counts for each of the values that it is complete for.
        CASE WHEN f.is_partial THEN $rank$
            _push IS NULL OR _rejected OR 1 = rank() OVER (
                PARTITION BY _scope, _push = ANY($3), _rejected
                ORDER BY p.is_seed, p.period DESC, p.only_for IS NOT NULL, p.arrived_at DESC)
        $rank$ ELSE 'true' END,
        hub.untaken(f))
        USING opened.batch, taken_pushes, shown_pushes, f.start, wanted, waiting, overruled;
    EXCEPTION WHEN OTHERS THEN
        PERFORM hub.blame_filter(f, SQLSTATE);
    END;
    RETURN hub.describe(opened, shown_pushes);
END $$;

-- One period's batch or, without a name, those that still hold rows: a report on the others changes no status.
CREATE FUNCTION hub.acknowledged(of_instance text, of_table text, period_name text DEFAULT NULL)
RETURNS TABLE (day date, hour smallint, archived jsonb, state text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
BEGIN
    RETURN QUERY
        SELECT b.data_date, b.hour, b.parts, b.reported FROM hub.batches AS b
        WHERE feed = f.feed AND parts IS NOT NULL AND period IS NOT NULL
          AND coalesce(period = hub.period(period_name), batch IN (SELECT batch FROM hub.marks));
END $$;

-- Replaces a batch's faults. `errors` maps a _hub_id to its reason.
CREATE FUNCTION hub.report(of_instance text, of_table text, period_name text, state text, is_loaded boolean,
                           errors jsonb)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
    reported_batch bigint;
BEGIN
    PERFORM FROM hub.feeds WHERE feed = f.feed FOR UPDATE;
    UPDATE hub.batches SET (reported, loaded) = (state, is_loaded)
    WHERE (feed, period) = (f.feed, hub.period(period_name)) AND parts IS NOT NULL
    RETURNING batch INTO reported_batch;
    DELETE FROM hub.faults WHERE batch = reported_batch;
    INSERT INTO hub.faults
    SELECT batch, key::bigint, left(value, 1000)
    FROM jsonb_each_text(errors) JOIN hub.marks ON (batch, block) = (reported_batch, hub.block(key::bigint))
    WHERE hub.has(shown, key::bigint);
END $$;

-- The three calls of `kms hub refresh`. The first forgets which keys passed an earlier filter.
CREATE FUNCTION hub.begin_refresh(of_instance text, of_table text) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
    last_id bigint := nextval('hub.ids');
BEGIN
    DELETE FROM hub.verdicts WHERE (instance, table_name) = (of_instance, of_table) AND hub_id < f.narrowed_id;
    RETURN jsonb_build_object(
        'last_id', last_id, 'departed', (SELECT coalesce(jsonb_agg(key), '[]') FROM hub.departed(f)));
EXCEPTION WHEN OTHERS THEN
    PERFORM hub.blame_filter(f, SQLSTATE);
END $$;

-- Opens an acknowledged batch again, with those of its rows that pass now. `opened` is null if the batch has lost
-- rows to a cleanup. The caller acknowledges it in the same transaction, or its rows would count as not taken.
CREATE FUNCTION hub.reopen_batch(of_instance text, of_table text, period_name text) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC'
SET DateStyle = 'ISO, YMD' SET extra_float_digits = 1 SET enable_nestloop = off SET jit = off
SET work_mem = '128MB' SET client_min_messages = error AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
    opened hub.batches;
BEGIN
    PERFORM FROM hub.feeds WHERE feed = f.feed FOR UPDATE;
    DELETE FROM hub.batches WHERE feed = f.feed AND parts IS NULL;
    UPDATE hub.batches SET parts = NULL WHERE (feed, period) = (f.feed, hub.period(period_name))
    RETURNING * INTO opened;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF opened.narrowed AND NOT opened.cleaned THEN
        PERFORM set_config('TimeZone', f.zone, true);
        BEGIN
            EXECUTE format($query$
                UPDATE hub.marks AS m SET shown = shown & ~failing
                FROM (SELECT hub.block(_hub_id) AS block, bit_or(hub.mark(_hub_id)) AS failing FROM (%s) AS r
                      WHERE _passes IS NOT TRUE GROUP BY 1) AS r
                WHERE m.batch = $1 AND m.block = r.block
            $query$, f.judge) USING opened.batch;
        EXCEPTION WHEN OTHERS THEN
            PERFORM hub.blame_filter(f, SQLSTATE);
        END;
    END IF;
    RETURN jsonb_build_object(
        'batch', opened.batch, 'exposed', opened.exposed, 'narrowed', opened.narrowed,
        'opened', CASE WHEN NOT opened.cleaned THEN hub.describe(opened, opened.pushes) END);
END $$;

-- A change that was applied after `begin_refresh` gave `last_id` still counts.
CREATE FUNCTION hub.end_refresh(of_instance text, of_table text, last_id bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    f hub.feeds := hub.own_feed(of_instance, of_table);
BEGIN
    UPDATE hub.feeds
    SET refreshed_id = last_id, refreshed_period = hub.newest_pulled(f),
        narrowed_id = CASE WHEN narrowed_id > last_id THEN narrowed_id ELSE 0 END
    WHERE feed = f.feed;
    UPDATE hub.batches SET (exposed, narrowed, outdated_id) = ('{}', false, NULL)
    WHERE feed = f.feed AND outdated_id < last_id;
END $$;

REVOKE ALL ON FUNCTION hub.untaken, hub.unpulled, hub.statuses, hub.filtered, hub.newest_pulled, hub.departed,
    hub.describe, hub.subscriptions FROM PUBLIC;
