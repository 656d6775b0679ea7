#!/bin/sh
# Brings Temporal's two databases up to the schema of this image. It is safe to run again.
set -eu

upgrade() {
    tool="temporal-sql-tool --plugin postgres12 --endpoint postgres --port 5432 --user stepwell --database $1"
    $tool setup-schema --version 0.0
    $tool update-schema --schema-dir "/etc/temporal/schema/postgresql/v12/$2/versioned"
}

upgrade temporal temporal
upgrade temporal_visibility visibility
