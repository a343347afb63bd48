# A topic is one source system. Its tables load together, day by day, each through
# stage (typed), raw (one row per key) and, where it says so, refined (derived columns).
topic: kms
start: 2022-04-01
timezone: Europe/Berlin
deadline: "09:00"   # Yesterday's files are awaited until then. After that they are late.
holidays: DE-HE     # A quiet public holiday is no anomaly.
source: deliveries  # A folder, or a URL such as s3://bucket/kms

# Separators, decimal commas, date spellings and encodings are detected per file.
tables:
  # With no {date} in its name, a file is a reference file: it loads whenever it has changed.
  stations:
    file: bahnhoefe.csv
    key: [name]
    delivery: full
    columns:
      name: {type: text, from: [Bahnhof]}  # `from` is the header in the file.
      country: {type: varchar(2), from: [Land], required: true}

  customers:
    file: "kunden_{date:%Y%m%d}.csv"
    key: [customer_id]
    delivery: delta             # Each file has the new and the changed rows.
    # Every version stays in kms_raw.customers_hist, with a number of its own.
    history: {version_key: customer_vk}
    surrogate_key: customer_sk  # A number of our own, which orders point to.
    columns:
      customer_id: {type: bigint, from: [Kundennummer]}
      name: {type: varchar(80), default: Unknown}
      born_on: {type: date, from: [Geburtsdatum]}
      street: {type: text, from: [Straße]}
      city: {type: text, from: [Ort]}
      # A new time stamp alone is not worth a version in the history.
      updated_at: {type: timestamptz, from: [Geändert am], track: false}
    refined:
      refresh: all  # People grow older on days when their row does not change.
      columns:
        age_class: >-
          case
            when born_on is null then 'unknown'
            when age(:day, born_on) < interval '27 years' then 'under 27'
            when age(:day, born_on) < interval '45 years' then '27 to 44'
            when age(:day, born_on) < interval '65 years' then '45 to 64'
            else '65 and over'
          end
      drop: [born_on, street]  # Analysts need neither.

  orders:
    file: "auftraege_{date:%Y%m%d}.csv"
    key: [order_id]
    delivery: delta
    columns:
      order_id: {type: bigint, from: [Auftragsnummer]}
      customer_id:
        type: bigint
        from: [Kundennummer]
        default: -1  # Bought at a machine: the order points to the one customer -1.
        # A customer who is not here yet gets a placeholder row, an embryo, which the real row takes over.
        references: {table: customers, unknown: embryo, as: customer_sk}
      # The same field again, to point at the customer's version at the time of the order.
      buyer_id:
        type: bigint
        from: [Kundennummer]
        references: {table: customers, at: ordered_at, as: customer_vk}
      ordered_at: {type: timestamptz, from: [Bestellt am], required: true}
      description: {type: text, from: [Beschreibung]}
      price: {type: "numeric(10,2)", from: [Preis], required: true}
      status:
        type: text
        map: {gebucht: booked, storniert: cancelled}
        values: [booked, cancelled]
      updated_at: {type: timestamptz, from: [Geändert am]}
    filter: order_id not in (0, 999999999)  # The sender's test bookings. They are counted and dropped.
    duplicates: {keep: last, order_by: updated_at}
    metrics:
      cancelled_orders: count(*) filter (where status = 'cancelled')
    rules:  # A rule's condition describes the rows that break it.
      price_not_negative: {where: price < 0, severity: warn}
      price_plausible: {where: price > 10000, severity: reject}
    refined:
      sql: sql/orders.sql
      depends_on: [raw/stations]
      metrics:
        unparsed_journeys: count(*) filter (where start is null)
    # Row counts are held against a forecast with no set-up. Bounds are for what you know beforehand.
    expect:
      raw_insert_count: {min: 50, max: 5000}
      unparsed_journeys: {max: 60}

  # This sender writes cp1252.
  vouchers:
    file: "gutscheine_{date:%Y%m%d}.csv"
    key: [code]
    delivery: full  # Each file has all open vouchers. One that is absent is deleted.
    max_deletes: 10%  # A file that was cut short must not empty the table.
    columns:
      code: {type: varchar(12), from: [Gutscheincode]}
      reason: {type: text, from: [Anlass]}
      balance: {type: "numeric(8,2)", from: [Restwert €], required: true}
      valid_until: {type: date, from: [Gültig bis]}

  # With no key, rows are only appended.
  newsletters:
    file: "newsletter_{date:%Y%m%d}.csv"
    days: [mon, tue, wed, thu, fri]
    columns:
      sent_on: {type: date, value: day}  # Not in the file.
      customer_id: {type: bigint, from: [Kundennummer], required: true}
      subject: {type: text, from: [Betreff]}
      opened: {type: boolean, from: [Geöffnet], map: {ja: true, nein: false}}

workflows:
  # With a key, the table always equals the query's result. Only the days whose orders have changed are
  # computed again, so cancelling an old order corrects the revenue of its day.
  revenue_by_city:
    sql: sql/revenue_by_city.sql
    key: [ordered_on, city]
    refresh_by: {ordered_on: refined/orders}
