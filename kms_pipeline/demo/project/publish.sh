# The program behind the workflow `publish` in topics/reporting.yaml. It runs in the project's folder.
# A real one would upload the report. Any exit status but 0 fails the workflow.
set -eu
report="reports/revenue_$1.csv"

mkdir -p outbox
cp "$report" outbox/

# A command reports its metrics as JSON, in the file that KMS_METRICS names.
echo "{\"published_bytes\": $(wc -c < "$report")}" > "$KMS_METRICS"
