{{- $server := list . "registry" -}}
{{- $values := include "muster.values" $server | fromYaml -}}

{{- $size := $values.storage.size -}}
{{- $mib := mul (regexFind "[0-9]+" $size) (ternary 1024 1 (hasSuffix "Gi" $size)) -}}
{{- $journal := dig "journal" "max_mib" 24 $values.settings | int -}}
{{- if gt (mul 2 $journal) $mib -}}
  {{- fail (printf "registry.storage.size: %s leaves too little beside a journal of %d MiB; give it at least twice journal.max_mib" $size $journal) -}}
{{- end -}}

{{- $podUrl := include "muster.podUrl" $server -}}
{{- $peers := list -}}
{{- range until (int $values.replicas) -}}
  {{- $peers = append $peers (printf $podUrl (print "registry-" .)) -}}
{{- end -}}
{{- $args := list (print "--advertise=" (printf $podUrl "$(POD)")) (print "--peers=" (join "," $peers)) -}}
{{- $ports := list (dict "name" "muster" "containerPort" 8761) -}}

{{- if $values.dns.enabled -}}
  {{- $mayAsk := dig "allow_anonymous" false $values.settings -}}
  {{- range $values.settings.users -}}
    {{- $mayAsk = or $mayAsk (and (eq .name "anonymous") (or .admin (dig "grants" "discover" "" .))) -}}
  {{- end -}}
  {{- if not $mayAsk -}}
    {{- fail "registry.dns.enabled: DNS queries carry no credentials, so `settings.users` needs a user called `anonymous` with the grant `discover`" -}}
  {{- end -}}
  {{- $args = append $args (printf "--dns-listen=%s:8600" .Values.listen) -}}
  {{- $ports = append $ports (dict "name" "dns" "containerPort" 8600 "protocol" "UDP") -}}
  {{- $ports = append $ports (dict "name" "dns-tcp" "containerPort" 8600 "protocol" "TCP") -}}
{{- end -}}

{{- /*
A new pod has a new address, and the cluster's DNS gives out the old one for up to 30 s. A node that starts waits only 3 s for
a peer to copy from, so nodes must restart more than 30 s apart. `minReadySeconds` is not enough: evictions ignore it, and so
do many releases of Kubernetes in a StatefulSet whose pods are managed in parallel. So a node pauses for as long before it stops.
*/ -}}
{{- $apart := 35 -}}
{{- $pause := ternary $apart 5 (gt (int $values.replicas) 1) -}}
{{ include "muster.server" (dict "root" . "name" "registry" "args" $args "ports" $ports "pause" $pause "spec" (dict "minReadySeconds" $apart)) }}

{{- if $values.dns.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" (list . "registry-dns") | nindent 2 }}
spec:
  {{- with $values.dns.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: { app: registry }
  ports:
    - { name: dns, port: 53, targetPort: dns, protocol: UDP }
    - { name: dns-tcp, port: 53, targetPort: dns-tcp, protocol: TCP }
{{- end }}
