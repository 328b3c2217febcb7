//! What pages are made of. All text goes through `maud`, which escapes it.

pub(crate) mod action;
pub(crate) mod chart;
mod context;
pub(crate) mod format;
mod href;
mod notice;
mod search;
pub(crate) mod widgets;

pub(crate) use context::{Changes, Context};
pub(crate) use href::Href;
pub(crate) use notice::{Tone, empty, notice};
pub(crate) use search::Search;
