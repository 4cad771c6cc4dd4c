"""The offline report and the live page. Both are drawn from the store alone, by the same views."""
