apiVersion: v2
name: shop
description: A chart with a little of everything.
version: 1.0.0
