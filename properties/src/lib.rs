//! Spring's property model: YAML and properties files, profiles, placeholders and binding.
