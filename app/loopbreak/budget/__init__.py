"""What conversations, runs and tenants have spent, and what it cost."""
