//! Registry nodes whose wall clocks are wrong.
