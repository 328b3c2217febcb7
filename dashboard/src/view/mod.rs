//! What pages are made of. All text goes through `maud`, which escapes it.

pub(crate) mod chart;
pub(crate) mod format;
mod href;
mod notice;
mod scene;
pub(crate) mod widgets;

pub(crate) use href::Href;
pub(crate) use notice::{Tone, empty, notice};
pub(crate) use scene::{Changes, Scene};
