//! What all Muster servers share: settings, the listener, access control, health and shutdown.
