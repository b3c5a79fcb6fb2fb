title: Wiki
