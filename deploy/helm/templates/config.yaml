{{- /*
Each pod has a volume. Its copy of a held commit may be the only one after a force push, and its clone lets it start while
the git server is down.
*/ -}}
{{- if .Values.config.replicas -}}
{{- $server := list . "config" -}}
{{- $values := include "muster.values" $server | fromYaml -}}
{{- if not (or (pick $values.settings "git" "folder" "vault" "sql" "sources") $values.secret $values.env) -}}
  {{- fail "config: it has nothing to serve; set config.settings.git.uri or another source, or leave it out with config.replicas: 0" -}}
{{- end -}}

{{- $args := list -}}
{{- if eq (include "muster.scheme" $server) "https" -}}
  {{- /* No certificate holds a pod's address. */ -}}
  {{- $args = list (print "--advertise=" (printf (include "muster.podUrl" $server) "$(POD)")) -}}
{{- end -}}
{{ include "muster.server" (dict "root" . "name" "config" "args" $args "optionalSecret" "config") }}
{{- end }}
