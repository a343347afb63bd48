"""The statements of a hub: one staging area that feeds several warehouses."""
