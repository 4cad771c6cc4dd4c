"""The trusted side: rules, execution, promotion and the signed log. Imports nothing of coadapt."""
