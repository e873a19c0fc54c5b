"""Users' arrays, tables, labels and dates, turned into typed values, once."""
