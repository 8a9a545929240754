"""What was known when: from a ledger's events to the evidence behind each decision."""
