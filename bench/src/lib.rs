//! Muster and its peers, measured side by side.
