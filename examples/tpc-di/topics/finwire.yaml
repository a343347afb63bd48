# FINWIRE: one fixed-width file for each quarter, with three types of record. Characters 16 to 18 give the type.
topic: finwire
every: quarter
start: 1967-01-01
end: 1981-10-01
source: deliveries

tables:
  companies:
    file: "FINWIRE{date:%YQ%q}"
    records: "^.{15}CMP"
    control: {file: "{file}_audit.csv", pattern: 'FW_CMP,(?P<rows>\d+)'}
    key: [cik]
    delivery: delta
    history: {valid_from: posted_at, version_key: company_vk}
    columns:
      posted_at: {type: timestamp, position: 1-15, formats: ["%Y%m%d-%H%M%S"]}
      name: {type: text, position: 19-78}
      cik: {type: bigint, position: 79-88}
      status: {type: text, position: 89-92}
      industry: {type: text, position: 93-94}
      rating: {type: text, position: 95-98}

  # Half of the other records name their company by its name. A reference needs a key, so the same
  # records load a second time, with the name as the key.
  company_names:
    file: "FINWIRE{date:%YQ%q}"
    records: "^.{15}CMP"
    key: [name]
    delivery: delta
    history: {valid_from: posted_at, version_key: name_vk}
    columns:
      posted_at: {type: timestamp, position: 1-15, formats: ["%Y%m%d-%H%M%S"]}
      name: {type: text, position: 19-78}
      cik: {type: bigint, position: 79-88}

  securities:
    file: "FINWIRE{date:%YQ%q}"
    records: "^.{15}SEC"
    control: {file: "{file}_audit.csv", pattern: 'FW_SEC,(?P<rows>\d+)'}
    key: [symbol]
    delivery: delta
    history: {valid_from: posted_at, version_key: security_vk}
    columns:
      posted_at: {type: timestamp, position: 1-15, formats: ["%Y%m%d-%H%M%S"]}
      symbol: {type: text, position: 19-33}
      issue_type: {type: text, position: 34-39}
      status: {type: text, position: 40-43}
      name: {type: text, position: 44-113}
      exchange: {type: text, position: 114-119}
      company: {type: text, position: 161-220}  # Its number or its name.

  financials:
    file: "FINWIRE{date:%YQ%q}"
    records: '^.{15}FIN.{168}\d{10}$'
    key: [cik, year, quarter]
    delivery: delta
    columns:
      posted_at: {type: timestamp, position: 1-15, formats: ["%Y%m%d-%H%M%S"]}
      year: {type: integer, position: 19-22}
      quarter: {type: integer, position: 23-23}
      revenue: {type: "numeric(15,2)", position: 40-56}
      cik: {type: bigint, position: 187-196, references: {table: companies, at: posted_at, as: company_vk}}

  financials_by_name:
    file: "FINWIRE{date:%YQ%q}"
    records: '^.{15}FIN.{168}\D'
    key: [company, year, quarter]
    delivery: delta
    columns:
      posted_at: {type: timestamp, position: 1-15, formats: ["%Y%m%d-%H%M%S"]}
      year: {type: integer, position: 19-22}
      quarter: {type: integer, position: 23-23}
      revenue: {type: "numeric(15,2)", position: 40-56}
      company: {type: text, position: 187-246, references: {table: company_names, at: posted_at, as: name_vk}}
    refined:
      sql: sql/financials_by_name.sql
      follows: {company_names: company}

workflows:
  revenue_by_rating:
    sql: sql/revenue_by_rating.sql
    key: [rating, named_by]
