//! Binding layered properties to serde types.

mod environment;
mod error;
mod reader;
mod scalar;
mod section;
mod units;

pub use self::environment::{Environment, Layer, Setting};
pub use self::error::BindError;
pub use self::reader::{Reader, Reading};
pub use self::units::DataSize;
