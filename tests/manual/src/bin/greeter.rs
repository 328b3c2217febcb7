//! The tutorial's program, exactly as its page shows it.

include!(concat!(env!("OUT_DIR"), "/greeter.rs"));
