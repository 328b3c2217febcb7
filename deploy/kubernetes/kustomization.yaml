# Every Muster server, in the namespace `muster`. Set the images and the repository below, and make
# the Secret `muster` with MUSTER_USER and MUSTER_PASSWORD; see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: muster

resources:
  - registry.yaml
  - config.yaml
  - turbine.yaml
  - dashboard.yaml
  - gateway.yaml

patches:
  - path: every-server.yaml
    target: { kind: Deployment|StatefulSet }

# No image is published. Push your own builds, and name them here.
images:
  - { name: muster-registry, newName: images.example.com/muster-registry, newTag: 0.1.0 }
  - { name: muster-config, newName: images.example.com/muster-config, newTag: 0.1.0 }
  - { name: muster-turbine, newName: images.example.com/muster-turbine, newTag: 0.1.0 }
  - { name: muster-dashboard, newName: images.example.com/muster-dashboard, newTag: 0.1.0 }
  - { name: muster-gateway, newName: images.example.com/muster-gateway, newTag: 0.1.0 }

configMapGenerator:
  - name: config
    literals: ["MUSTER_GIT_URI=https://git.example.com/config.git"]
  - name: routes
    files: [routes.yml]
    # The gateway follows the file, so a change needs no new pods.
    options: { disableNameSuffixHash: true }
