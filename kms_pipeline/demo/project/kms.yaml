# Settings of the whole project. All are optional.

# With no warehouse, a private PostgreSQL starts by itself. `kms db url` prints its address.
# warehouse: ${WAREHOUSE_URL}

archive: archive  # Every delivery is copied here before it is read.
undo_days: 60     # How far back a day can be corrected without a rebuild.

# One digest for each day on which something looks wrong. Any Apprise URL works.
# notify: ["mailtos://user:${MAIL_PASSWORD}@example.com"]
