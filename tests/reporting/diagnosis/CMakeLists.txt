# Tests of reporting/diagnosis.
