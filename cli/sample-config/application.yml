# Every application gets these values. A file named after an application overrides them.
greeting: Hello from Muster
