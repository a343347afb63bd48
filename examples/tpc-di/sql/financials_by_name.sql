-- A version of a name and a version of its company come from the same record, and so share their time.
select changed.company, changed.year, changed.quarter, changed.posted_at, changed.revenue, names.cik, companies.company_vk
from changed
left join finwire_raw.company_names_hist as names using (name_vk)
left join finwire_raw.companies_hist as companies
    on companies.cik = names.cik and companies.valid_from = names.valid_from
