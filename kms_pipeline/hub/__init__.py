"""The hub: one staging database that feeds several warehouses, its instances, with filtered and masked rows."""
