apiVersion: v2
name: bulkhead
description: A CSI driver for scratch space with a hard size.
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.26.0-0"
keywords: [csi, ephemeral, storage]
