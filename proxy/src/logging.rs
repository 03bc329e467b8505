//! Passes the engine's warnings on to the log. No other library's are, as they may quote a request.

use log::{LevelFilter, Log, Metadata, Record};

struct EngineLog;

pub fn include_the_engine() {
    if log::set_logger(&EngineLog).is_ok() {
        log::set_max_level(LevelFilter::Warn);
    }
}

impl Log for EngineLog {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("engine::")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            tracing::warn!("{}", record.args());
        }
    }

    fn flush(&self) {}
}
