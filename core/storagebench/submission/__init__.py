"""The MLPerf Storage submission checker: folders, typed records, rules, findings and tables."""
