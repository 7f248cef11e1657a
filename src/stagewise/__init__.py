"""Stagewise: fast gradient boosting for real tables."""
