//! What another project can add to Muster without changing it.

mod discovery;
mod filter;
mod source;
