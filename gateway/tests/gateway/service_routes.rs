//! The routes that the gateway makes for registered services.
