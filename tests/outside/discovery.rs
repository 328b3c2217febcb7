//! A kind of discovery that the SDK does not have.
