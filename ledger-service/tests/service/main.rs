//! The real `idempotency-ledger` program, as its clients and operators meet it.

mod batch;
mod changes;
mod copy;
mod data_loss;
mod encryption;
mod flags;
mod full_disk;
mod keys;
mod labels;
mod limits;
mod mssql;
mod overview;
mod responses;
mod routes;
mod runbook;
mod running;
mod security;
mod stored_format;
mod support;
mod tokens;
mod upgrade;
