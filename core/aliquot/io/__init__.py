"""Any input becomes a Table, with every row accounted for. Any output goes through a Transaction."""
