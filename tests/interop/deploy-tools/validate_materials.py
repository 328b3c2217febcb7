"""Checks bills of materials against CycloneDX's schema, and that their graphs name only their components."""

import json
import sys
from pathlib import Path

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

for path in sys.argv[1:]:
    text = Path(path).read_text()
    bill = json.loads(text)
    version = SchemaVersion.from_version(bill["specVersion"])
    if error := JsonStrictValidator(version).validate_str(text):
        sys.exit(f"{path}: {error}")

    listed = {it["bom-ref"] for it in bill["components"]}
    needed = {ref for it in bill["dependencies"] for ref in it.get("dependsOn", [])}
    if not listed or listed != needed:
        sys.exit(f"{path}: the components and the graph differ by {listed ^ needed}")
    print(f"{path}: {len(listed)} components")
