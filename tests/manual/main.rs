//! The manual is true: its links lead somewhere, and its set-up pages work as they are printed.
//!
//! Each page's test names the page's blocks, so a block that is added fails it until something runs it.

mod envoy;
mod istio;
mod links;
mod proxy;
mod settings;
mod stores;
mod terminal;
