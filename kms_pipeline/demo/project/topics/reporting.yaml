# A topic needs no tables. This one has a custom workflow of each kind.
topic: reporting
start: 2022-04-01
timezone: Europe/Berlin
holidays: DE-HE
after: [kms]  # A day starts only when kms has finished that day.

workflows:
  # The rows of a SELECT replace that day's rows in reporting_refined.revenue.
  revenue:
    sql: sql/revenue.sql
    metrics:
      revenue_eur: sum(revenue)
    expect:
      revenue_eur: {min: 1000}

  # module:function, imported from the project's folder.
  report:
    python: reports:write_revenue_report
    depends_on: [revenue]

  # Any program. After a correction it does not run again unasked: a report should not go out twice.
  publish:
    command: [/bin/sh, publish.sh, "{date}"]
    depends_on: [report]
    timeout: 5m
