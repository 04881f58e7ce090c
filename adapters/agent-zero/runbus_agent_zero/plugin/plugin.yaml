name: runbus
title: runbus (AG-UI)
description: Serves Agent Zero to any AG-UI frontend, with runs that can be resumed, steered and cancelled.
settings_sections: [external]
per_project_config: false
per_agent_config: false
