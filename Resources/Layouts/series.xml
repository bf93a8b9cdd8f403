<layout type="horizontal" split="true">
  <item splitSize="600">
    <view class="vtkMRMLSliceNode" singletontag="BiometricNavSeriesImage">
      <property name="viewlabel" action="default">Series</property>
      <property name="viewgroup" action="default">7000</property>
      <property name="viewcolor" action="default">#9FB4C7</property>
      <property name="orientation" action="default">Axial</property>
    </view>
  </item>
  <item splitSize="400">
    <layout type="vertical" split="true">
      <item splitSize="500">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavPeak">
          <property name="viewlabel" action="default">Peak</property>
        </view>
      </item>
      <item splitSize="500">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavProbeCurves">
          <property name="viewlabel" action="default">Probes</property>
        </view>
      </item>
    </layout>
  </item>
</layout>
