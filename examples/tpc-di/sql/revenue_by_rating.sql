-- The financial reports, by the rating that their company had when they were posted.
select coalesce(companies.rating, 'unknown') as rating, named_by, count(*) as reports, sum(revenue) as revenue
from (
    select 'number' as named_by, company_vk, revenue from finwire_raw.financials
    union all
    select 'name', company_vk, revenue from finwire_refined.financials_by_name
) as reports
left join finwire_raw.companies_hist as companies using (company_vk)
group by 1, 2
