# Log text to findings.
