"""The search: rounds, budget, selection, promotion and the final test."""
