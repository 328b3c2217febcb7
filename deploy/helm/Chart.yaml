apiVersion: v2
name: muster
description: Muster's registry, config server, aggregator, dashboard and gateway
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
