//! The attributes of the Muster SDK.
