//! The libraries that a `pom.xml` or a `build.gradle` names. What those libraries bring with them is not seen.

use std::{fs, path::Path, sync::LazyLock};

use anyhow::Context;
use quick_xml::{Reader, events::Event};
use regex_lite::Regex;

use super::java::without_comments;

/// A configuration that reaches the running program, and then `'group:artifact'`, the same as a map, or an alias in a
/// version catalog.
static GRADLE: LazyLock<Regex> = LazyLock::new(|| {
    let configuration = r"\b(?:implementation|api|compile|runtime|runtimeOnly)\b[\s(]*";
    let coordinates = r#"['"]([\w.-]+):([\w.-]+)"#;
    let map = r#"group\s*[:=]\s*['"]([\w.-]+)['"]\s*,\s*name\s*[:=]\s*['"]([\w.-]+)"#;
    Regex::new(&format!(r"{configuration}(?:{coordinates}|{map}|(libs)\.([\w.]+))"))
        .expect("it is valid")
});

/// Each as `group:artifact`, without those that only tests use.
pub(super) fn libraries(folder: &Path) -> anyhow::Result<Vec<String>> {
    let mut libraries = Vec::new();
    for name in ["pom.xml", "build.gradle", "build.gradle.kts"] {
        let path = folder.join(name);
        if !path.is_file() {
            continue;
        }
        let text = read_text(&path)?;
        libraries.extend(match name {
            "pom.xml" => {
                of_maven(&text).with_context(|| format!("cannot parse {}", path.display()))?
            }
            _ => of_gradle(&text),
        });
    }
    Ok(libraries)
}

/// Everything that is looked for is ASCII, so bytes that are not UTF-8 do no harm.
pub(super) fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn of_maven(text: &str) -> quick_xml::Result<Vec<String>> {
    let (mut reader, mut open) = (Reader::from_str(text), Vec::new());
    let (mut libraries, mut fields) = (Vec::new(), <[String; 3]>::default());
    // Managed versions, exclusions and plugins have the same elements, in other places.
    let is_dependency = |path: &[String]| {
        matches!(path, [.., owner, list, item]
            if matches!(&**owner, "project" | "profile") && list == "dependencies" && item == "dependency")
    };
    loop {
        match reader.read_event()? {
            Event::Start(element) => open.push(element.name().0.to_owned()),
            Event::Text(text) => {
                let Some((name, _)) = open.split_last().filter(|(_, above)| is_dependency(above))
                else {
                    continue;
                };
                if let Some(field) =
                    ["groupId", "artifactId", "scope"].iter().position(|it| it == name)
                {
                    fields[field] += text.xml10_content().trim();
                }
            }
            Event::End(_) => {
                if is_dependency(&open) {
                    let [group, artifact, scope] = std::mem::take(&mut fields);
                    libraries.extend((scope != "test").then(|| format!("{group}:{artifact}")));
                }
                open.pop();
            }
            Event::Eof => return Ok(libraries),
            _ => {}
        }
    }
}

fn of_gradle(text: &str) -> Vec<String> {
    let text = without_comments(text);
    let libraries = GRADLE.captures_iter(&text).map(|found| match found.extract().1 {
        ["libs", alias] => format!("libs:{}", alias.replace('.', "-")),
        [group, artifact] => format!("{group}:{artifact}"),
    });
    libraries.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_program_runs_with_counts() {
        let dependency = |name: &str, more: &str| {
            format!(
                "<dependency><groupId>g</groupId><artifactId>\r\n {name} </artifactId>{more}</dependency>"
            )
        };
        let excluding =
            "<exclusions><exclusion><artifactId>excluded</artifactId></exclusion></exclusions>";
        let pom = format!(
            "<project><dependencyManagement><dependencies>{}</dependencies></dependencyManagement>\
             <dependencies>{}<!-- {} -->{}</dependencies></project>",
            dependency("managed", ""),
            dependency("used", excluding),
            dependency("commented", ""),
            dependency("tested", "<scope>test</scope>"),
        );
        assert_eq!(of_maven(&pom).unwrap(), ["g:used"]);

        let gradle = "implementation 'g:a:1' // implementation 'g:commented'\n testImplementation(\"g:tested\")
            compile group: 'g', name: 'b'\n runtimeOnly(\"g:c:$version\")\n api(libs.spring.d)";
        assert_eq!(of_gradle(gradle), ["g:a", "g:b", "g:c", "libs:spring-d"]);
    }
}
